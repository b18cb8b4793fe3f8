from ringdoctor.cli.app import main

main()
