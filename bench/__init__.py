"""The benchmarks and the fault campaign, which `make bench` runs on the lab."""
