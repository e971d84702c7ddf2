"""Convolutions on the matrix instructions of Intel's Xe-HPG and Xe-HPC. None of the cost models
here has been fitted to a card."""
