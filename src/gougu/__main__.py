from gougu.cli import run

run()
