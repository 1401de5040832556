#!/bin/sh
# From labelled rows to a reviewed batch. Usage: run.sh MODEL. The rows are model-labelled.
set -e
source_directory=$(dirname "$0")
cp -n "$source_directory/cases.csv" cases.csv
set -- --model "$1" --tools "$source_directory/desk.py:TOOLS" --prompt-column message --id-column ticket

structured-router learn cases.csv --out desk.json --holdout 2 "$@"
# Exit code 3 means that rows wait for review.
structured-router batch "$source_directory/inbox.csv" --out routed.csv --profile desk.json "$@" ||
  [ $? = 3 ]
structured-router review routed.csv --cases cases.csv "$@"
