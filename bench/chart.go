package main

import (
	"bytes"
	"fmt"
	"html"
)

// panel is one group of bars: the first column of a table.
type panel struct {
	title string
	rows  findings
}

func draw(panels []panel) []byte {
	const width, labels, bars, line = 760, 290, 400, 24
	var body bytes.Buffer
	y := 0
	for _, p := range panels {
		y += line + 6
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y, html.EscapeString(p.title))
		longest := 0.0
		for row := range p.rows {
			longest = max(longest, p.rows.median(row, 0))
		}
		for _, c := range contestants {
			if len(p.rows[c.name]) == 0 {
				continue
			}
			y += line
			value, colour := p.rows.median(c.name, 0), "#9aa0a6"
			if c.name == ours {
				colour = "#c62828"
			}
			length := value / longest * bars
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labels-8, y, html.EscapeString(c.name))
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, labels, y-13, length, colour)
			fmt.Fprintf(&body, `<text x="%.1f" y="%d">%s</text>`+"\n", labels+length+6, y, figure(value))
		}
		y += 10
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+
		"\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n%s</svg>\n", width, y+10, &body)
}
