from shiftsweep.sweeps.cli import main

main()
