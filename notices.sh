#!/bin/sh
# notices.sh prints the licences and notices of all that `go build ./cmd/...` links, for the same GOOS and GOARCH.
# It fails if a library has none. It needs only Go and busybox's tools, so the Dockerfile can run it.
set -eu
cd "$(dirname "$0")"
export LC_ALL=C
tab=$(printf '\t')

# section TITLE FILE
section() {
	printf '\n======== %s ========\n\n' "$1"
	cat "$2"
}

echo "virtlet-agent's programs contain Go's standard library and the Go modules below, unchanged."
echo "\`go mod download MODULE@VERSION\` fetches the source code of a module."

# Some distributions move Go's own files away. The library's vendored packages have the same two.
go=$(go env GOROOT)
[ -f "$go/LICENSE" ] || go=$go/src/vendor/golang.org/x/sys
for file in LICENSE PATENTS; do
	section "$(go env GOVERSION): $file" "$go/$file"
done

packages=$(go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}}{{"\t"}}{{.Dir}}{{"\t"}}{{$.Dir}}{{end}}{{end}}' ./cmd/...)
# Code that a module has taken from elsewhere has its licence beside it, so each folder from a package up to its module counts.
folders=$(echo "$packages" | while IFS=$tab read -r module root dir; do
	while [ "${#dir}" -ge "${#root}" ]; do
		printf '%s\t%s\t%s\n' "$module" "$root" "$dir"
		[ "$dir" != "$root" ] || break
		dir=${dir%/*}
	done
done | sort -u)

echo "$folders" | while IFS=$tab read -r module root dir; do
	licensed=
	for file in "$dir"/[Ll][Ii][Cc][Ee][Nn][CcSs][Ee]* "$dir"/COPYING* "$dir"/NOTICE* "$dir"/PATENTS*; do
		[ -f "$file" ] || continue
		case ${file##*/} in
		*.go | *.sh) continue ;;
		NOTICE* | PATENTS*) ;;
		*) licensed=1 ;;
		esac
		section "$module: ${file#"$root"/}" "$file"
	done
	if [ "$dir" = "$root" ] && [ -z "$licensed" ]; then
		echo "notices: $module has no licence file in \"$root\"" >&2
		exit 1
	fi
done
