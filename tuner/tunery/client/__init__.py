"""What a program needs to look up and run tuned kernels. `tunery.Client` is the way in."""
