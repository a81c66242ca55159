PREFIX ?= $(HOME)/.local
PYTHON ?= python3
FUZZTIME ?= 10m

PLUGINS := opset9 opset10 opset12 opset18 contrib
PROGRAMS := ./host/cmd/opdock $(PLUGINS:%=./plugins/%)
SDK_SOURCE = $(filter-out %_test.go sdk/python/% sdk/internal/protogen/% sdk/internal/demo/%, \
	$(wildcard sdk/*.go sdk/*/*.go sdk/*/*.txt sdk/*/*.proto sdk/internal/*/*.go))
GO_BUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false
GOLANGCI_VERSION := v2.15.0
GOLANGCI := build/tools/$(GOLANGCI_VERSION)/golangci-lint
UV_VERSION := 0.14.0
VENV := .venv/installed
PYTEST := OMP_NUM_THREADS=1 .venv/bin/python -m pytest -q -n 2 --dist worksteal

.PHONY: build install demo test lint cross test-go test-python conformance fuzz bench generate clean

# One go build for all six programs. It writes to one folder, so they are linked from there into the layout.
build:
	@mkdir -p build/go build/bin build/libexec/opdock
	$(GO_BUILD) -ldflags='-s -w' -o build/go/ $(PROGRAMS)
	@ln -f build/go/opdock build/bin/
	@ln -f $(PLUGINS:%=build/go/%) build/libexec/opdock/
	@chmod -R go-w build/bin build/libexec

# share/opdock is a Go module that holds only the SDK, for "opdock plugin new". The files of an earlier
# version are removed first, since they would be compiled too.
install: build
	install -d "$(DESTDIR)$(PREFIX)/bin" "$(DESTDIR)$(PREFIX)/libexec/opdock"
	install -m 755 $(PLUGINS:%=build/libexec/opdock/%) "$(DESTDIR)$(PREFIX)/libexec/opdock"
	install -m 755 build/bin/opdock "$(DESTDIR)$(PREFIX)/bin"
	rm -rf "$(DESTDIR)$(PREFIX)/share/opdock/sdk"
	install -d "$(DESTDIR)$(PREFIX)/share/opdock"
	tar -cf - go.mod go.sum docs $(SDK_SOURCE) | tar -xof - -C "$(DESTDIR)$(PREFIX)/share/opdock"

demo: build
	build/bin/opdock export examples/demo.pt2 -o build/demo.onnx --opset 11 --rename-dim image_0=batch
	build/bin/opdock infer build/demo.onnx

test: lint cross test-go test-python

lint: $(GOLANGCI) $(VENV)
	$(GOLANGCI) run
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

cross:
	GOOS=linux GOARCH=arm64 $(GO_BUILD) $(PROGRAMS)
	GOOS=darwin GOARCH=arm64 $(GO_BUILD) $(PROGRAMS)

test-go: build
	go test -race ./...

test-python: build $(VENV)
	$(PYTEST)

conformance: build $(VENV)
	OPDOCK_CONFORMANCE=1 go test -timeout 30m ./host/cmd/opdock
	$(PYTEST) -m conformance

# go test keeps an input that fails under the package's testdata/fuzz. Commit it with the fix.
FUZZ_TARGETS := host/internal/format/pt2/FuzzOpen host/internal/format/pt2/FuzzContainer host/internal/format/onnxio/FuzzScan \
	host/internal/ir/formula/FuzzExpression host/internal/ir/target/FuzzFile host/internal/author/calltext/FuzzParse \
	host/internal/job/FuzzReplies host/internal/job/FuzzPatterns sdk/sym/FuzzText
.PHONY: $(FUZZ_TARGETS)
fuzz: $(FUZZ_TARGETS)
$(FUZZ_TARGETS):
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzzminimizetime 0 -fuzz '^$(@F)$$' ./$(@D)

bench: build $(VENV)
	go test -run '^$$' -bench 'Reload|OneShot' -benchtime 30x ./host/cmd/opdock
	PYTHONPATH=tests:sdk/python OPDOCK_BIN="$(CURDIR)/build/bin/opdock" .venv/bin/python -m bench $(BENCH)

generate: $(VENV)
	go generate ./...
	$(MAKE) build
	{ sed '/^## /,$$d' docs/operators.md && build/bin/opdock ops --markdown; } > build/operators.md
	mv build/operators.md docs/operators.md

$(VENV): tests/requirements.txt tests/requirements-rknn.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q uv==$(UV_VERSION)
	.venv/bin/uv pip install -q --python .venv/bin/python -r $<
	.venv/bin/uv venv -q --allow-existing --python .venv/bin/python .venv/rknn
	.venv/bin/uv pip install -q --python .venv/rknn/bin/python -r $(word 2,$^) --override $(word 2,$^)
	touch $@

$(GOLANGCI):
	GOBIN="$(abspath $(@D))" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

clean:
	rm -rf build
