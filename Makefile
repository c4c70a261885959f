# Extra Cargo features, such as `make test FEATURES=burn`.
FEATURES ?=
TARGET = $(or $(CARGO_TARGET_DIR),target)

.PHONY: demo test test-all test-half test-rest cuda web-build web test-web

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

# Builds the page as static files, in $(TARGET)/site.
web-build:
	scripts/with-wasm.sh cargo build --package cubeops-web --profile web --target wasm32-unknown-unknown
	scripts/with-wasm.sh wasm-bindgen --target web --no-typescript --remove-name-section --out-dir $(TARGET)/site \
		$(TARGET)/wasm32-unknown-unknown/web/cubeops_web.wasm
	cp web/static/* $(TARGET)/site

# Serves it, on PORT.
PORT ?= 8000
web: web-build
	python3 -m http.server --bind 127.0.0.1 --directory $(TARGET)/site $(PORT)

# Drives it in headless Chromium. CASES names folders of case files to check too.
test-web: web-build
	npm install --prefix web/test --no-package-lock --no-audit --no-fund
	SITE=$(TARGET)/site CASES="$(CASES)" node --test web/test/page.test.mjs
