package job

import (
	"github.com/opdock/opdock/host/internal/ops"
	"github.com/opdock/opdock/host/internal/registry"
)

// All lists the jobs that the daemon serves.
func All() []Any {
	return []Any{
		Ops(),
	}
}

// Ops lists the rules, or explains those of one operator.
func Ops() Job[ops.Options, *ops.Result] {
	return Job[ops.Options, *ops.Result]{
		Name:     "ops",
		Do:       ops.Run,
		Settings: func(o ops.Options) registry.Settings { return contrib(o.Contrib) },
	}
}

// contrib turns on the contrib plugin's fused operators. Off, it leaves the configured setting as it is.
func contrib(on bool) registry.Settings {
	if !on {
		return nil
	}
	return registry.Settings{"contrib": {"fuse": true}}
}
