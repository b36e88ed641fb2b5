package httplock

import "testing"

func TestDecide(t *testing.T) {
	for name, c := range map[string]struct {
		facts
		want verdict
	}{
		"success":                 {facts{status: 201, storable: true}, replayIt},
		"silence":                 {facts{status: 200, storable: true, silent: true}, replayIt},
		"failure":                 {facts{status: 500}, runAgain},
		"failure, body lost":      {facts{status: 500, bodyLost: true}, runAgain},
		"success, body lost":      {facts{status: 200, storable: true, sized: true, bodyLost: true}, gone},
		"refusal":                 {facts{refused: true, status: 400, storable: true}, notBegun},
		"refusal, stopped":        {facts{refused: true, stopped: true}, notBegun},
		"stopped, silence":        {facts{status: 200, storable: true, silent: true, stopped: true, beganLate: true, selfContained: true}, unknown},
		"stopped, failure":        {facts{status: 500, stopped: true}, unknown},
		"stopped, decline":        {facts{status: 400, storable: true, stopped: true}, replayIt},
		"stopped, sized":          {facts{status: 200, storable: true, stopped: true, sized: true}, replayIt},
		"stopped midway":          {facts{status: 200, storable: true, stopped: true}, gone},
		"stopped after a JSON":    {facts{status: 200, storable: true, stopped: true, selfContained: true}, gone},
		"stopped, then text":      {facts{status: 200, storable: true, stopped: true, beganLate: true}, gone},
		"stopped, then a JSON":    {facts{status: 200, storable: true, stopped: true, beganLate: true, selfContained: true}, replayIt},
		"error midway":            {facts{status: 399, storable: true, failed: true}, gone},
		"error after all of it":   {facts{status: 200, storable: true, failed: true, sized: true}, replayIt},
		"error after its decline": {facts{status: 402, storable: true, failed: true}, replayIt},
		"bypassed, no status":     {facts{status: 200, storable: true, silent: true, bypassed: true}, unknown},
		"bypassed, success":       {facts{status: 201, storable: true, bypassed: true}, gone},
		"bypassed, failure":       {facts{status: 408, bypassed: true}, unknown},
		"kept failure":            {facts{kept: true, status: 500}, replayIt},
		"kept silence":            {facts{kept: true, status: 200, storable: true, silent: true}, replayIt},
		"kept, stopped, failure":  {facts{kept: true, status: 504, stopped: true}, replayIt},
		"kept, stopped, text":     {facts{kept: true, status: 200, storable: true, stopped: true, beganLate: true}, replayIt},
		"kept JSON, then stopped": {facts{kept: true, status: 200, storable: true, stopped: true, selfContained: true}, replayIt},
		"kept, stopped midway":    {facts{kept: true, status: 200, storable: true, stopped: true}, gone},
		"kept, stopped, silence":  {facts{kept: true, status: 200, silent: true, stopped: true, beganLate: true, selfContained: true}, gone},
		"kept, bypassed":          {facts{kept: true, status: 408, bypassed: true}, gone},
		"kept, then refused":      {facts{kept: true, refused: true, status: 409}, gone},
	} {
		if got := decide(c.facts); got != c.want {
			t.Errorf("%s: got verdict %d, want %d", name, got, c.want)
		}
	}
}
