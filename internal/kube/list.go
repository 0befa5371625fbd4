package kube

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const pageSize = 200 // keeps one reply to a few megabytes

var errEndlessList = errors.New("the API server sent the same page twice")

// A listing says which objects to list.
type listing struct {
	path, selector string
	fields         string
	cached         bool
	timeout        time.Duration // of each page
}

// list reads objects page by page. An error ends the list.
func list[T any](ctx context.Context, c *Client, l listing) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for next := ""; ; {
			request := c.REST().Get().AbsPath(l.path).Timeout(l.timeout).
				Param("labelSelector", l.selector).Param("limit", strconv.Itoa(pageSize)).Param("continue", next)
			if l.fields != "" {
				request.Param("fieldSelector", l.fields)
			}
			if l.cached && next == "" {
				request.Param("resourceVersion", "0")
			}
			page, err := Decode[struct {
				Metadata metav1.ListMeta `json:"metadata"`
				Items    []T             `json:"items"`
			}](request.Do(ctx))
			if err == nil && next != "" && page.Metadata.Continue == next {
				err = errEndlessList
			}
			if err != nil {
				var none T
				yield(none, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if next = page.Metadata.Continue; next == "" {
				return
			}
		}
	}
}
