package main

import (
	"testing"

	"virtlet-agent/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestThePrintedRemedyGetsTheVMRunning(t *testing.T) { play(t) }
