# Meson does the building. This file only names the everyday commands.

PREFIX ?= /usr/local

.PHONY: all install dist deb demo cluster-demo prepare test lint format bench soak clean

all: build/build.ninja
	@ninja -C build

build/build.ninja:
	@scripts/dependencies --check build
	meson setup build

# Only some shells expand the ~ in PREFIX=~/.local.
install: all
	meson configure build --prefix='$(abspath $(patsubst ~/%,$(HOME)/%,$(PREFIX)))' >/dev/null
	meson install -C build --quiet

dist:
	@scripts/dist build/dist

deb:
	@scripts/dependencies build deb
	@scripts/deb build/deb

demo:
	@scripts/dependencies build
	@$(MAKE) --no-print-directory all
	@scripts/as-user scripts/demo

cluster-demo:
	@scripts/dependencies build cluster
	@$(MAKE) --no-print-directory all
	@tests/cluster/prepare nomad minio-server
	@scripts/as-user scripts/cluster-demo

# The set-up of `make test`, alone.
prepare:
	@scripts/dependencies build test
	@scripts/prepare

test:
	@scripts/dependencies build test
	@scripts/test

lint:
	@scripts/dependencies build lint
	@scripts/lint

format:
	@scripts/lint --fix

bench:
	@scripts/dependencies build bench
	@$(MAKE) --no-print-directory all
	@scripts/bench

soak:
	@scripts/dependencies build test
	@scripts/test soak
	@scripts/remove-guards
	@scripts/try-clean-root

clean:
	rm -rf build build-fuzz build-sanitize
