package lazy

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"regexp"
	"testing"
)

// A bad expression would otherwise show only in the fault that needs it.
func TestEveryLazyExpressionCompiles(t *testing.T) {
	files, seen := token.NewFileSet(), 0
	err := filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		for node := range ast.Preorder(file) {
			call, ok := node.(*ast.CallExpr)
			if !ok || types.ExprString(call.Fun) != "lazy.Regexp" {
				continue
			}
			seen++
			info := types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
			if err := types.CheckExpr(files, nil, token.NoPos, call.Args[0], &info); err != nil {
				t.Errorf("not made of literals alone: %v", err)
			} else if _, err := regexp.Compile(constant.StringVal(info.Types[call.Args[0]].Value)); err != nil {
				t.Errorf("%s: %v", files.Position(call.Pos()), err)
			}
		}
		return err
	})
	if err != nil || seen == 0 {
		t.Fatalf("saw %d expressions: %v", seen, err)
	}
}
