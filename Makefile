PREFIX ?= $(HOME)/.local
PLUGINS := opset9 opset10 opset12 opset18 contrib

export CGO_ENABLED = 0

.PHONY: build install clean

# One go build for all six programs. It writes to one folder, so they are linked from there into the layout.
build:
	@mkdir -p build/go build/bin build/libexec/opdock
	go build -trimpath -buildvcs=false -ldflags='-s -w' -o build/go/ ./host/cmd/opdock $(patsubst %/main.go,./%,$(wildcard $(PLUGINS:%=plugins/%/main.go)))
	@ln -f build/go/opdock build/bin/
	@for p in $(PLUGINS); do [ ! -f build/go/$$p ] || ln -f build/go/$$p build/libexec/opdock/ || exit; done
	@chmod -R go-w build/bin build/libexec

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin" "$(DESTDIR)$(PREFIX)/libexec/opdock"
	install -m 755 $(PLUGINS:%=build/libexec/opdock/%) "$(DESTDIR)$(PREFIX)/libexec/opdock"
	install -m 755 build/bin/opdock "$(DESTDIR)$(PREFIX)/bin"

clean:
	rm -rf build
