package daemon

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"

	"github.com/opdock/opdock/host/internal/ir/diag"
	"github.com/opdock/opdock/host/internal/job"
)

// Client calls the daemon whose socket it names.
type Client string

// Get fetches a route and decodes the reply into result.
func (c Client) Get(ctx context.Context, route string, result any) error {
	return c.call(ctx, http.MethodGet, route, nil, result)
}

// Post sends options to a route and decodes the reply into result. The error of a job that fails is its diagnostics.
func (c Client) Post(ctx context.Context, route string, options, result any) error {
	body, err := json.Marshal(options)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodPost, route, bytes.NewReader(body), result)
}

func (c Client) call(ctx context.Context, method, route string, body io.Reader, result any) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://opdock"+route, body)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	client := http.Client{Transport: &http.Transport{DialContext: c.dial, DisableKeepAlives: true}}
	reply, err := client.Do(request)
	if d, ok := errors.AsType[*diag.Diagnostic](err); ok {
		return d
	} else if e, ok := errors.AsType[*url.Error](err); ok {
		return diag.Errorf("the daemon at %s did not reply: %v", c, e.Err)
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusOK {
		if err := json.NewDecoder(reply.Body).Decode(result); err != nil {
			return diag.Errorf("cannot read the reply of the daemon at %s: %v", c, err)
		}
		return nil
	}
	var failure job.Failure
	if json.NewDecoder(reply.Body).Decode(&failure) != nil || len(failure.Diagnostics) == 0 || slices.Contains(failure.Diagnostics, nil) {
		return diag.Errorf("the server at %s replied %s, and may not be opdock", c, reply.Status)
	}
	return failure.Diagnostics
}

func (c Client) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	if err := checkLength(string(c)); err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", string(c))
	if e, ok := errors.AsType[*net.OpError](err); ok {
		return nil, diag.Errorf("no daemon answers at %s: %v", c, e.Err).Tryf("opdock serve --socket %s", c)
	}
	return conn, err
}
