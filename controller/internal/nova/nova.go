// Package nova lists, disables and enables Nova's compute services.
package nova

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/services"
	"github.com/gophercloud/gophercloud/v2/openstack/config"

	"virtlet-agent/controller/internal/gate"
)

const (
	// microversion is the first in which a service has a UUID, and is changed by it.
	microversion   = "2.53"
	requestTimeout = 20 * time.Second
	// updateTimeout is short because Nova saves the change first, and then
	// waits for the compute host: a minute if that has died, and longer for the bus.
	updateTimeout = 5 * time.Second
)

// A Client may be used by several goroutines, of which one calls Services.
type Client struct{ session atomic.Pointer[session] }

type session struct {
	credentials
	compute *gophercloud.ServiceClient
}

// New makes sure that there are credentials. It sends no request.
func New() (*Client, error) {
	_, err := readCredentials()
	return &Client{}, err
}

// Services lists all compute services. Where that fails, it reads the credentials again and logs in anew.
func (c *Client) Services(ctx context.Context) ([]gate.Service, error) {
	if s := c.session.Load(); s != nil {
		all, err := s.list(ctx, services.ListOpts{})
		if err == nil || errors.Is(err, context.DeadlineExceeded) {
			return all, s.redact(err)
		}
	}
	s, err := logIn(ctx)
	if err != nil {
		return nil, err
	}
	c.session.Store(s)
	all, err := s.list(ctx, services.ListOpts{})
	return all, s.redact(err)
}

func logIn(ctx context.Context) (*session, error) {
	c, err := readCredentials()
	if err != nil {
		return nil, err
	}
	provider, err := config.NewProviderClient(ctx, c.auth, config.WithTLSConfig(c.tls), config.WithHTTPClient(http.Client{Timeout: requestTimeout}))
	if err != nil {
		return nil, fmt.Errorf("log in to Keystone: %w", c.redact(err))
	}
	provider.UserAgent.Prepend("virtlet-controller")
	compute, err := openstack.NewComputeV2(provider, c.endpoint)
	if err != nil {
		return nil, fmt.Errorf("find Nova through Keystone's catalog: %w", c.redact(err))
	}
	compute.Microversion = microversion
	return &session{c, compute}, nil
}

func (s *session) list(ctx context.Context, options services.ListOpts) (all []gate.Service, err error) {
	options.Binary = "nova-compute"
	page, err := services.List(s.compute, options).AllPages(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := services.ExtractServices(page)
	for _, l := range listed {
		if l.Binary == options.Binary && l.Host != "" {
			all = append(all, gate.Service{ID: l.ID, Host: l.Host, Disabled: l.Status == "disabled", Reason: l.DisabledReason})
		}
	}
	return all, err
}

func (s *session) read(ctx context.Context, service gate.Service) (gate.Service, error) {
	all, err := s.list(ctx, services.ListOpts{Host: service.Host})
	if err != nil {
		return gate.Service{}, err
	}
	i := slices.IndexFunc(all, func(listed gate.Service) bool { return listed.ID == service.ID })
	if i < 0 {
		return gate.Service{}, errors.New("the service is no longer in Nova")
	}
	return all[i], nil
}

// Change brings a listed service to the state to, if allowed agrees at the last moment, and returns it as it is afterwards.
func (c *Client) Change(ctx context.Context, to gate.Service, allowed func(current gate.Service) bool) (gate.Service, error) {
	s := c.session.Load()
	current, err := s.read(ctx, to)
	if err != nil || !allowed(current) {
		return current, s.redact(err)
	}
	update := services.UpdateOpts{Status: services.ServiceEnabled}
	if to.Disabled {
		update = services.UpdateOpts{Status: services.ServiceDisabled, DisabledReason: to.Reason}
	}
	limited, cancel := context.WithTimeout(ctx, updateTimeout)
	defer cancel()
	updateErr := services.Update(limited, s.compute, to.ID, update).Err

	// The answer says little either way, so only the state counts.
	if current, err = s.read(ctx, to); updateErr != nil && (err != nil || allowed(current)) {
		err = updateErr
	}
	return current, s.redact(err)
}
