package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/opdock/opdock/host/internal/plugin/plugintest"
	"github.com/opdock/opdock/host/internal/plugin/plugintest/script"
	"github.com/opdock/opdock/host/internal/plugin/registry"
	"github.com/opdock/opdock/sdk/onnx"
)

func TestAChangedRuleIsLiveHoweverItsFileArrives(t *testing.T) {
	d := newSite(t).serve()
	before, path := d.plugin("opset9"), d.path("plugins/mine")
	put := func(name string, program []byte) {
		d.check(os.MkdirAll(d.path(name), 0o755))
		plugintest.Write(t, d.path(name+"/mine"), program)
	}
	link := func(target, name string) {
		d.check(os.Symlink(target, d.path("link")))
		d.check(os.Rename(d.path("link"), d.path(name)))
	}
	for i, arrival := range []struct {
		name string
		do   func(program []byte)
	}{
		{"added", func(p []byte) { put("plugins", p) }},
		{"cp", func(p []byte) { put("plugins", p) }},
		{"mv", func(p []byte) { put("stage", p); d.check(os.Rename(d.path("stage/mine"), path)) }},
		{"go build", func(p []byte) {
			d.write("plugins/mine-go-tmp-umask", "")
			d.check(os.Remove(path + "-go-tmp-umask"))
			d.check(os.Remove(path))
			put("plugins", p)
		}},
		{"in two halves", func(p []byte) {
			put("plugins", p[:len(p)*8/10])
			d.eventually("the first half is refused", func() bool { return strings.Contains(d.plugin("mine").LastError, "cut short") })
			put("plugins", p)
		}},
		{"folder recreated", func(p []byte) { d.check(os.RemoveAll(d.path("plugins"))); put("plugins", p) }},
		{"cp into the new folder", func(p []byte) { put("plugins", p) }},
		{"link", func(p []byte) { put("v1", p); link("v1", "data"); link("../data/mine", "plugins/mine") }},
		{"link's target rewritten", func(p []byte) { put("v1", p) }},
		{"link higher up swapped", func(p []byte) { put("v2", p); link("v2", "data") }},
		{"folder made a link", func(p []byte) { put("v3", p); d.check(os.RemoveAll(d.path("plugins"))); link("v3", "plugins") }},
		{"folder's link swapped", func(p []byte) { put("v4", p); link("v4", "plugins") }},
	} {
		op := []string{"Softsign", "Softplus"}[i%2]
		arrival.do(plugintest.Program(t, overriding(arrival.name, op)))
		d.awaitVersion("mine", arrival.name)
		_, err := d.export(t.Context(), "out.onnx")
		d.check(err)
		if !bytes.Contains(d.read("out.onnx"), []byte(op)) {
			t.Errorf("%s: the export has no %s", arrival.name, op)
		}
	}
	if after := d.plugin("opset9"); after != before {
		t.Errorf("an unchanged plugin was %+v and is %+v", before, after)
	}
}

func TestAChangedRewriteRuleIsLiveInExportAndConvert(t *testing.T) {
	d := newSite(t).serve()
	_, err := d.export(t.Context(), "plain.onnx")
	d.check(err)
	wantOnly := func(want string) {
		t.Helper()
		_, err := d.export(t.Context(), "exported.onnx")
		d.check(err)
		d.run(0, "convert", "plain.onnx", "-o", "converted.onnx", "--socket", "sock")
		for _, file := range []string{"exported.onnx", "converted.onnx"} {
			var model onnx.ModelProto
			d.check(proto.Unmarshal(d.read(file), &model))
			for _, op := range []string{"Relu", "Softsign", "Softplus"} {
				if has := slices.ContainsFunc(model.GetGraph().GetNode(), func(n *onnx.NodeProto) bool { return n.GetOpType() == op }); has != (op == want) {
					t.Errorf("with the rule for %s, %s has %s: %t", want, file, op, has)
				}
			}
		}
	}
	for _, op := range []string{"Softsign", "Softplus"} {
		d.install("mine", script.Script{Version: op, Samples: []string{"relu_as_" + strings.ToLower(op)}})
		d.awaitVersion("mine", op)
		wantOnly(op)
	}
	d.check(os.Remove(d.path("plugins/mine")))
	d.awaitVersion("mine", "")
	wantOnly("Relu")
}

func TestTheConfigurationReloads(t *testing.T) {
	d := newSite(t).serve()
	exportsAt := func(opset int) bool {
		result, err := d.export(t.Context(), "out.onnx")
		d.check(err)
		return result.Opset == opset
	}
	d.configure("default_opset = 13\n[plugins.contrib]\nenabled = false")
	d.eventually("the edit is live", func() bool { return d.plugin("contrib").State == registry.Disabled && exportsAt(13) })

	for i, row := range []struct {
		damage func()
		want   string
	}{
		{func() { d.configure("default_opsett = 14") }, `opdock.toml:2: unknown key "default_opsett"`},
		{func() { d.write("opdock.toml", "default_opset = 14\nplugin_dirs = ['typo']") }, "cannot read a plugin folder"},
		{func() { d.check(os.Remove(d.path("opdock.toml"))) }, "cannot read the configuration"},
	} {
		row.damage()
		d.eventually("the status says "+row.want, func() bool { return strings.Contains(d.status().ReloadError, row.want) })
		stdout, _ := d.run(0, "status", "--socket", "sock")
		d.wantText(stdout, row.want)
		d.install("mine", overriding(strconv.Itoa(i), "Relu"))
		d.awaitVersion("mine", strconv.Itoa(i))
		if !exportsAt(13) {
			t.Errorf("%s: the last good configuration is not in force", row.want)
		}
	}

	d.configure("default_opset = 15")
	d.eventually("the repair is live", func() bool { return d.status().ReloadError == "" && exportsAt(15) })
}

func TestHangupRetriesAFailedPlugin(t *testing.T) {
	d := newSite(t).serve()
	plugintest.Write(t, d.path("plugins/mine"), []byte("#!/bin/sh\nexec "+d.path("real")))
	d.eventually("the plugin has failed", func() bool { return strings.Contains(d.plugin("mine").LastError, "127") })
	plugintest.Install(t, d.path("real"), overriding("1", "Relu"))
	d.signal(syscall.SIGHUP)
	d.awaitVersion("mine", "1")
}

func TestASlowStartHoldsUpNoOtherChange(t *testing.T) {
	s := newSite(t)
	const limits = "[limits]\nstart_timeout = '1h'\n"
	s.configure(limits)
	d := s.serve()
	slow := func(version string) script.Script {
		return script.Script{Version: version, Start: "wait:" + d.path("gate"+version)}
	}
	d.install("stuck", script.Script{Start: "hang"})
	d.install("slow", slow("1"))
	d.install("mine", overriding("1", "Relu"))
	d.awaitVersion("mine", "1")
	d.eventually("both are starting", func() bool {
		return d.plugin("stuck").State == registry.Starting && d.plugin("slow").State == registry.Starting
	})
	d.write("gate1", "")
	d.awaitVersion("slow", "1")

	// A new pin is refused until its plugin has started, and needs no other event then.
	d.install("slow", slow("2"))
	d.configure(fmt.Sprintf("%s[plugins.slow]\nsha256 = '%x'", limits, sha256.Sum256(d.read("plugins/slow"))))
	d.eventually("the pin waits", func() bool { return strings.Contains(d.status().ReloadError, "still starting") })
	d.install("mine", overriding("2", "Relu"))
	d.awaitVersion("mine", "2")
	d.write("gate2", "")
	d.eventually("the pin is live", func() bool { return d.plugin("slow").Version == "2" && d.status().ReloadError == "" })

	started := children(d.Process.Pid)
	d.signal(syscall.SIGTERM)
	d.check(d.Wait())
	d.awaitEnd(started)
}

// BenchmarkReload times a plugin from the moment its file is in place until requests get it.
func BenchmarkReload(b *testing.B) {
	d := newSite(b).serve()
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		plugintest.Write(b, d.path("next"), plugintest.Program(b, overriding(strconv.Itoa(i), "Relu")))
		b.StartTimer()
		d.check(os.Rename(d.path("next"), d.path("plugins/mine")))
		d.awaitVersion("mine", strconv.Itoa(i))
	}
	b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms/reload")
}
