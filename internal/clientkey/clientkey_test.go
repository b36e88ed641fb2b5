package clientkey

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
		var vectors []vector
		if err := json.Unmarshal(text, &vectors); err != nil {
			t.Fatal(err)
		}
		for _, v := range vectors {
			if v.check(t) {
				checked++
			}
		}
	}
	if t.Logf("%d quoted vectors", checked); checked == 0 {
		t.Error("no vector was checked")
	}
}

func TestParametersAfterAQuotedKeyAreIgnored(t *testing.T) {
	for _, parameters := range []string{
		";v=1", ";v", "; v=1;  w;v=2", ";*a_b-c.d*9=1", ";v=-999999999999999", ";v=999999999999.999", `;v=""`, `;v="a;b \"c\" \\"`,
		";v=*A:b/c!#$%&'+-.^_`|~", ";v=::", ";v=:aGk=:", ";v=:aGk:", ";v=:aA==:", ";v=:+/+/:", ";v=?0;w=?1", ";v=@-1", `;v=%"caf%c3%a9 +\"`,
	} {
		if key, ok := Parse([]string{`"abc"` + parameters, "abc"}); !ok || key != "abc" {
			t.Errorf("%s gave %q, %t", parameters, key, ok)
		}
	}
}

func TestMalformedParametersAreRefused(t *testing.T) {
	for _, parameters := range []string{
		";", ";;v", ";v;", " ;v", ";\tv", "v", ";V=1", ";1=1", ";v=", ";v =1", ";v= 1", ";v=1 2", `;v=1, "abc"`, ";v=(1)", ";v=é",
		";v=-", ";v=1.", ";v=.1", ";v=1.2345", ";v=1e3", ";v=1234567890123456", ";v=1234567890123.1", `;v="a`, `;v="\n"`, ";v=\"\t\"", `;v="é"`,
		";v=:aGk", ";v=:a:", ";v=:a=Gk:", ";v=:a-_k:", ";v=?", ";v=?2", ";v=@", ";v=@1.5", `;v=%"%C3%A9"`, `;v=%"%c3"`, `;v=%"%a"`, ";v=%a",
	} {
		if key, ok := Parse([]string{`"abc"` + parameters}); ok {
			t.Errorf("%s gave %q", parameters, key)
		}
	}
}

func TestABareKeyHasNoParameters(t *testing.T) {
	if key, ok := Parse([]string{"abc;v=1"}); !ok || key != "abc;v=1" {
		t.Errorf("got %q, %t", key, ok)
	}
}

// For printable ASCII, Go's quoting is RFC 9651's.
func FuzzParseKey(f *testing.F) {
	for _, seed := range []string{"k", `"k"`, `"a \"b\" \\"`, `"\n"`, `"`, `"\`, `""`, `"a";p=1`, " k ", "a b", "\"\x7f\"", strings.Repeat("k", 256)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		printable := func(s string) bool {
			return strings.Trim(s, " ") != "" && len(s) <= 255 && Visible(strings.ReplaceAll(s, " ", "_"))
		}
		line := strings.Trim(text, " \t")
		if key, ok := Parse([]string{text}); ok && (!printable(key) || line != key && !strings.HasPrefix(line+";", strconv.Quote(key)+";")) {
			t.Fatalf("%q was read as %q", text, key)
		}
		if key, ok := Parse([]string{strconv.Quote(text)}); printable(text) && (!ok || key != text) {
			t.Fatalf("%q, quoted, was read as %q, %t", text, key, ok)
		}
	})
}

type vector struct {
	Name     string
	Raw      []string
	Expected []json.RawMessage
	MustFail bool `json:"must_fail"`
	CanFail  bool `json:"can_fail"`
}

func (v vector) check(t *testing.T) (applies bool) {
	var want string
	if !v.MustFail {
		if err := json.Unmarshal(v.Expected[0], &want); err != nil {
			t.Fatal(err)
		}
	}
	got, ok := Parse(v.Raw)
	if !strings.HasPrefix(v.Raw[0], `"`) || v.CanFail && !ok {
		return false
	}
	if _, ok := Parse([]string{`"k";v=` + v.Raw[0]}); ok == v.MustFail && !v.CanFail {
		t.Errorf("%s: %q as a parameter gave %t", v.Name, v.Raw, ok)
	}
	if valid := strings.TrimSpace(want) != "" && len(want) <= maxKey; ok != valid || ok && got != want {
		t.Errorf("%s: %q gave %q, %t", v.Name, v.Raw, got, ok)
	}
	return true
}
