"""`python -m gpcontrol`."""

from gpcontrol.cli import main

if __name__ == "__main__":
    main()
