package form

import (
	"bytes"
	"iter"
	"mime/multipart"
	"net/url"
	"slices"
	"strings"
	"testing"
)

func isID(name string) bool { return name == "id" }

func valuesOf(fields iter.Seq[Field]) (values []string, sound bool) {
	for f := range fields {
		if f.Err != nil {
			return nil, false
		}
		values = append(values, f.Value)
	}
	return values, true
}

// What Encoded finds is what a handler finds with net/url.
func FuzzEncoded(f *testing.F) {
	for _, seed := range []string{"id=1", "%69d=a+b&x=%&id", "x=1;id=2&id=3", "id=1;x", "id=%", "&&=&ID=1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, sound := valuesOf(Encoded(text, isID))
		if want, _ := url.ParseQuery(text); sound && !slices.Equal(got, want["id"]) {
			t.Fatalf("%q gave %q, not %q", text, got, want["id"])
		}
	})
}

// What Parts finds is what a handler finds with ReadForm.
func FuzzParts(f *testing.F) {
	const part = "--b\r\nContent-Disposition: form-data; name="
	for _, seed := range []string{"id\r\n\r\n1\r\n", "id; filename=f\r\n\r\n1\r\n", "x; name*=utf-8''id\r\n\r\n1\r\n", "x\r\n\r\n1\r\n" + part + "\"id\"\r\n\r\n\r\n", "id\r\n\r\n1"} {
		f.Add([]byte(part + seed + "--b--"))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		got, sound := valuesOf(Parts(body, "b", isID))
		want, err := multipart.NewReader(bytes.NewReader(body), "b").ReadForm(int64(len(body)))
		if sound && err == nil && (!slices.Equal(got, want.Value["id"]) || len(want.File["id"]) > 0) {
			t.Fatalf("%q gave %q, not %q", body, got, want.Value["id"])
		}
	})
}

func TestLike(t *testing.T) {
	for name, want := range map[string]bool{"a.id": true, "A[ID]": true, "a[id][]": true, "a.i[]d": true, "aid": false, "a[id][0]": true, "a[idx]": false, "id": false} {
		if got := Like("a[id]")(name); got != want {
			t.Errorf("%q gave %v", name, got)
		}
	}
}

func TestAFieldIsFoundAfterALongFile(t *testing.T) {
	const part = "--b\r\nContent-Disposition: form-data; name="
	body := part + "f; filename=f\r\n\r\n" + strings.Repeat("\x00", 3*longHeader) + "\r\n" + part + "id\r\n\r\n1\r\n--b--"
	if got, _ := valuesOf(Parts([]byte(body), "b", isID)); !slices.Equal(got, []string{"1"}) {
		t.Errorf("got %q", got)
	}
}
