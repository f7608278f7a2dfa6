"""Tumor-CIFAR (Gao et al., 2019): simulated nodules that grow on CIFAR-10 images, for Table III."""
