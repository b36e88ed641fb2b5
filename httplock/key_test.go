package httplock

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// The vectors are those of github.com/httpwg/structured-field-tests.
func TestKeyParserAgreesWithTheStructuredFieldVectors(t *testing.T) {
	dir := os.Getenv("STRUCTURED_FIELD_TESTS")
	if dir == "" {
		t.Skip("skipped: set STRUCTURED_FIELD_TESTS to a checkout of httpwg/structured-field-tests")
	}
	checked := 0
	for _, file := range []string{"string.json", "string-generated.json"} {
		text, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil {
			t.Fatal(err)
		}
		var vectors []struct {
			Name     string
			Raw      []string
			Expected []json.RawMessage
			MustFail bool `json:"must_fail"`
			CanFail  bool `json:"can_fail"`
		}
		if err := json.Unmarshal(text, &vectors); err != nil {
			t.Fatal(err)
		}
		for _, v := range vectors {
			var want string
			if !v.MustFail {
				if err := json.Unmarshal(v.Expected[0], &want); err != nil {
					t.Fatal(err)
				}
			}
			got, ok := parseKey(v.Raw)
			if !strings.HasPrefix(v.Raw[0], `"`) || v.CanFail && !ok {
				continue
			}
			checked++
			if valid := strings.TrimSpace(want) != "" && len(want) <= maxKey; ok != valid || ok && got != want {
				t.Errorf("%s: %q gave %q, %t", v.Name, v.Raw, got, ok)
			}
		}
	}
	if t.Logf("%d quoted vectors", checked); checked == 0 {
		t.Error("no vector was checked")
	}
}

// For printable ASCII, Go's quoting is RFC 9651's.
func FuzzParseKey(f *testing.F) {
	for _, seed := range []string{"k", `"k"`, `"a \"b\" \\"`, `"\n"`, `"`, `"\`, `""`, `"a";p=1`, " k ", "a b", "\"\x7f\"", strings.Repeat("k", 256)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		printable := func(s string) bool {
			return strings.Trim(s, " ") != "" && len(s) <= 255 && visible(strings.ReplaceAll(s, " ", "_"))
		}
		line := strings.Trim(text, " \t")
		if key, ok := parseKey([]string{text}); ok && (!printable(key) || line != key && line != strconv.Quote(key)) {
			t.Fatalf("%q was read as %q", text, key)
		}
		if key, ok := parseKey([]string{strconv.Quote(text)}); printable(text) && (!ok || key != text) {
			t.Fatalf("%q, quoted, was read as %q, %t", text, key, ok)
		}
	})
}
