"""`python -m parlai_nrq.host ARGS` is `parlai ARGS`, also where the package is not installed."""

from parlai_nrq.host.command import main

if __name__ == "__main__":
    main()
