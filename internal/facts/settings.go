package facts

import (
	"context"

	"virtlet-agent/internal/check"
	"virtlet-agent/internal/host"
	"virtlet-agent/internal/memo"
	"virtlet-agent/internal/profile"
	"virtlet-agent/internal/settings"
)

var scriptFact = &check.Fact{Wake: check.Wake{Paths: check.Paths(settings.ScriptPath)}}

type settingsFacts struct {
	script    memo.Key[settings.Script]
	kept      host.Kept[settings.Script]
	resolved  memo.Key[settings.Settings]
	mapped    *settings.Mapped
	mappedErr error
}

// FetchMappings reads the node's VirtletConfigMappings. Only prepare does, and
// before its checks, so that a slow API does not use up their deadlines.
func (f *Facts) FetchMappings(ctx context.Context) {
	if !f.options.Profile.Has(profile.Virtlet) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, f.options.Timeout)
	defer cancel()
	api, err := f.API()
	if err == nil {
		var mapped settings.Mapped
		if mapped, err = settings.FetchMapped(ctx, api, f.options.NodeName); err == nil {
			f.mapped = &mapped
		}
	}
	f.mappedErr = err
}

// MappingsError says why FetchMappings could not read the mappings.
func (f *Facts) MappingsError() error { return f.mappedErr }

// Script reads the host's config.sh.
func (f *Facts) Script(ctx context.Context) (settings.Script, error) {
	scriptFact.Read(ctx)
	return f.script.Get(ctx, func() (settings.Script, error) {
		return f.kept.Get(f.host, []string{settings.ScriptPath}, func() (settings.Script, error) {
			data, err := f.host.ReadFile(settings.ScriptPath, settings.ScriptLimit)
			return settings.ParseScript(data), err
		})
	})
}

// Settings returns the node's settings: the environment, over the mappings if
// they were read, and else over config.sh. What is wrong with that file is for
// config.file to report; the other checks go on with what could be read.
func (f *Facts) Settings(ctx context.Context) settings.Settings {
	environment := f.options.Virtlet
	switch {
	case !f.options.Profile.Has(profile.Virtlet):
		return settings.Resolve(environment)
	case f.mapped != nil:
		s := settings.Resolve(f.mapped.Values, environment)
		s.Ignored = append(s.Ignored, f.mapped.Ignored...)
		return s
	}
	script, _ := f.Script(ctx)
	s, _ := f.resolved.Get(ctx, func() (settings.Settings, error) { return settings.Resolve(script.Values, environment), nil })
	return s
}
