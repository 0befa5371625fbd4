package main

import (
	"errors"

	"github.com/spf13/cobra"

	"virtlet-agent/internal/config"
)

// addSurveyFlags adds the flags of a command that runs the checks for an answer of its own.
func addSurveyFlags(cmd *cobra.Command) (*config.Flags, *textOrJSON) {
	flags, format := config.AddFlags(cmd.Flags(), config.Survey), textOrJSON(config.Text)
	describeFoundProfile(cmd)
	cmd.Flags().VarP(&format, "output", "o", "text or json")
	completeWith(cmd, "output", string(config.Text), string(config.JSON))
	return flags, &format
}

type textOrJSON config.Format

func (f *textOrJSON) isJSON() bool   { return config.Format(*f) == config.JSON }
func (f *textOrJSON) String() string { return string(*f) }
func (f *textOrJSON) Type() string   { return "format" }

func (f *textOrJSON) Set(text string) error {
	if text != string(config.Text) && text != string(config.JSON) {
		return errors.New("the formats are text and json")
	}
	*f = textOrJSON(text)
	return nil
}
