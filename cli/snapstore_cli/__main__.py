from snapstore_cli.main import run

run()
