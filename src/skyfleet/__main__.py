from skyfleet.cli.main import main

main()
