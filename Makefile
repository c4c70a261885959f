# Extra Cargo features, such as `make test FEATURES=burn`.
FEATURES ?=
TARGET = $(or $(CARGO_TARGET_DIR),target)

.PHONY: demo test cuda

# Runs the tour.
demo:
	cargo build --release --features "$(FEATURES)"
	scripts/ensure-adapter.sh $(TARGET)/release/cubeops
	$(TARGET)/release/cubeops

# Runs all tests, on the device that CUBEOPS_DEVICE names or else the best one.
test:
	cargo test --features "$(FEATURES)" --no-run
	scripts/ensure-adapter.sh $(TARGET)/debug/cubeops
	cargo test --features "$(FEATURES)"

# Builds the command for CUDA and wgpu, with no CUDA toolkit and no access to GitHub.
cuda:
	scripts/with-debian-llvm.sh cargo build --release --features "cuda $(FEATURES)"
