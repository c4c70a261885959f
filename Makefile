# Extra Cargo features, such as `make test FEATURES=burn`.
FEATURES ?=
TARGET = $(or $(CARGO_TARGET_DIR),target)

.PHONY: demo test test-all test-half test-rest cuda

# Runs the tour.
demo:
	cargo build --release --features "$(FEATURES)"
	scripts/ensure-adapter.sh $(TARGET)/release/cubeops
	$(TARGET)/release/cubeops

# Runs all tests, with a part of each seeded sweep, on the device that CUBEOPS_DEVICE names or else the best one.
# On one thread, Mesa's software driver can run kernels whose cubes wait for each other.
test: export LP_NUM_THREADS = 1
test:
	cargo test --features "$(FEATURES)" --no-run
	scripts/ensure-adapter.sh $(TARGET)/debug/cubeops
	$(MAKE) --jobs 2 test-half test-rest
	cargo test --features "$(FEATURES)" --doc

# Runs them with the whole of each sweep.
test-all:
	CUBEOPS_SWEEP=all $(MAKE) test

# A process compiles one kernel at a time, so these two halves run side by side.
HALF = sort:: resize:: layout::
test-half:
	cargo test --features "$(FEATURES)" --tests -- $(HALF)
test-rest:
	cargo test --features "$(FEATURES)" --tests -- $(addprefix --skip ,$(HALF))

# Builds the command for CUDA and wgpu, with no CUDA toolkit and no access to GitHub.
cuda:
	scripts/with-debian-llvm.sh cargo build --release --features "cuda $(FEATURES)"
