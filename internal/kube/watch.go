package kube

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// A Page is part of a list, with its objects not yet decoded.
type Page struct {
	Metadata metav1.ListMeta   `json:"metadata"`
	Items    []json.RawMessage `json:"items"`
}

// Page reads the first page of the objects at a path or, given a token, the next. It never
// asks the API server's cache, which may be behind, and would send all objects in one reply.
func (c *Client) Page(ctx context.Context, path, token string) (Page, error) {
	request := c.REST().Get().AbsPath(path).Timeout(time.Minute).Param("limit", strconv.Itoa(pageSize)).Param("continue", token)
	return Decode[Page](request.Do(withReplyLimit(ctx, nodePageLimit)))
}

// Watch opens the stream of changes to the objects at a path.
func (c *Client) Watch(ctx context.Context, path string, options metav1.ListOptions) (io.ReadCloser, error) {
	request := c.REST().Get().AbsPath(path).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("resourceVersion", options.ResourceVersion)
	if options.TimeoutSeconds != nil {
		request.Param("timeoutSeconds", strconv.FormatInt(*options.TimeoutSeconds, 10))
	}
	return request.Stream(withReplyLimit(ctx, math.MaxInt64))
}

// Put makes a POST or a PUT of a whole object, and returns the object as it was stored.
func Put[Object any](ctx context.Context, request *rest.Request, object Object) (Object, error) {
	return send[Object](ctx, request.SetHeader("Content-Type", "application/json"), object)
}
