"""`doctor`."""

import logging
from contextlib import closing

from typer import Exit

from structured_router.cli import terminal
from structured_router.cli.options import Options
from structured_router.cli.router_factory import create_router, report_errors_as_json
from structured_router.doctor import diagnose
from structured_router.runtime import toolbox


def run_doctor(options: Options) -> None:
    # The toolbox's warnings would duplicate the failed checks.
    logging.getLogger(toolbox.__name__).setLevel(logging.ERROR)
    with report_errors_as_json(options), closing(create_router(options)) as router:
        checks = router.run(lambda: diagnose(router.aio))
    is_healthy = all(check.ok for check in checks)
    if options.json:
        terminal.print_json({"ok": is_healthy, "checks": [check.model_dump() for check in checks]})
    for check in () if options.json else checks:
        terminal.print_output(f"{'ok  ' if check.ok else 'FAIL'}  {check.name}: {check.detail}")
    if not is_healthy:
        raise Exit(1)
