from gougu.cli import main

main()
