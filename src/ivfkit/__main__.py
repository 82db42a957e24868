from ivfkit.cli.app import main

main()
