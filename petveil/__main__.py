from petveil.cli import main

main()
