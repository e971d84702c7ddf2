from tunery_service.cli import main

main()
