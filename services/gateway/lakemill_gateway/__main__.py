from lakemill_gateway.main import main

main()
