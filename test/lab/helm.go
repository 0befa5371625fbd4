package lab

import (
	"path/filepath"

	"virtlet-agent/test/lab/internal/wire"
)

// HelmPrograms are the paths of Helm 3 and Helm 4 in a lab that has WithHelm.
var HelmPrograms = [2]string{"/opt/helm3/helm", "/opt/helm4/helm"}

// WithHelm gives a node both major versions of Helm.
func WithHelm(t T) Option {
	t.Helper()
	var binds []wire.Bind
	for _, program := range HelmPrograms {
		binds = append(binds, toolBind(t, "Helm", program))
	}
	return func(o *nodeOptions) { o.Binds = append(o.Binds, binds...) }
}

// toolBind puts the programs that test/setup.sh has unpacked as NAME where program, /opt/NAME/PROGRAM, says.
func toolBind(t T, what, program string) wire.Bind {
	t.Helper()
	target := filepath.Dir(program)
	source := cachePath(filepath.Base(target), "bin")
	require(t, what, filepath.Join(source, filepath.Base(program)))
	dir, err := filepath.EvalSymlinks(source)
	must(t, err)
	return wire.Bind{Source: dir, Target: target, ReadOnly: true}
}
