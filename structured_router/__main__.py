from structured_router.cli import main

main()
