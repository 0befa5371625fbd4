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
		target := filepath.Dir(program)
		source := cachePath(filepath.Base(target), "bin")
		require(t, "Helm", filepath.Join(source, "helm"))
		dir, err := filepath.EvalSymlinks(source)
		must(t, err)
		binds = append(binds, wire.Bind{Source: dir, Target: target, ReadOnly: true})
	}
	return func(o *nodeOptions) { o.Binds = append(o.Binds, binds...) }
}
