from lakemill_cli.main import main

main()
