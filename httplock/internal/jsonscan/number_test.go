package jsonscan

import (
	"encoding/json"
	"errors"
	"math/big"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/internal/pattern"
)

func zeros(n int) string { return strings.Repeat("0", n) }

func lookupByValue(doc string) (string, error) {
	matches, err := Check([]byte(doc)).Lookup([]string{"id"}, Options{ByValue: true})
	if err != nil {
		return "", err
	}
	return matches[0].Value, nil
}

func TestLookupByValue(t *testing.T) {
	for value, want := range map[string]string{
		"1042": "1042", "1042.0": "1042", "1.042e3": "1042", "10420E-1": "1042", "1e+3": "1000", "0.50": "0.5", "-12.5e-3": "-0.0125",
		"-0.0": "0", "-0": "0", "0e999999999999999999999": "0", "9007199254740993.0": "9007199254740993",
		"1e39": "1" + zeros(39), "1e-39": "0." + zeros(38) + "1", "1." + zeros(100): "1", "1e" + zeros(100) + "1": "10",
		"-1" + zeros(100): "-1" + zeros(100), `"1.0"`: "1.0", `"1e99"`: "1e99",
		`1,"ID":1.0,"id":10e-1`: "1", `"1","id":1.0`: "1",
	} {
		if got, err := lookupByValue(`{"id":` + value + `}`); got != want || err != nil {
			t.Errorf("%s gave %q, %v", value, got, err)
		}
	}
	for value, want := range map[string]error{
		"1e40": errTooLong, "1e-40": errTooLong, "1" + zeros(40) + ".0": errTooLong, "1." + zeros(39) + "1": errTooLong,
		"1e999999999999999999999": errTooLong, "1e-999999999999999999999": errTooLong, "1e18446744073709551617": errTooLong,
		`1,"id":1.5`: pattern.ErrAmbiguous, `"1.0","id":1.0`: pattern.ErrAmbiguous, `1,"id":1e99`: pattern.ErrAmbiguous,
	} {
		if got, err := lookupByValue(`{"id":` + value + `}`); !errors.Is(err, want) {
			t.Errorf("%s gave %q, %v", value, got, err)
		}
	}
}

func TestLookupLeavesNumbersAsWrittenByDefault(t *testing.T) {
	for _, want := range []string{"1042.0", "-0", "1e99"} {
		if got, err := lookupOne([]byte(`{"id":`+want+`}`), []string{"id"}); got != want || err != nil {
			t.Errorf("%s gave %q, %v", want, got, err)
		}
	}
}

var plainInteger = regexp.MustCompile(`^(0|-?[1-9]\d*)$`)

// bigValue returns a number as an integer that ten does not divide, and a power of ten.
func bigValue(number string) (significand, power *big.Int) {
	digits, exponent, _ := strings.Cut(strings.ToLower(number)+"e0", "e")
	whole, fraction, _ := strings.Cut(digits, ".")
	significand, _ = new(big.Int).SetString(whole+fraction, 10)
	power, _ = new(big.Int).SetString(strings.TrimSuffix(exponent, "e0"), 10)
	if significand.Sign() == 0 {
		return significand, new(big.Int)
	}
	power.Sub(power, big.NewInt(int64(len(fraction))))
	for ten := big.NewInt(10); new(big.Int).Rem(significand, ten).Sign() == 0; power.Add(power, big.NewInt(1)) {
		significand.Quo(significand, ten)
	}
	return significand, power
}

func nameAgreesWithBig(t *testing.T, number string) {
	t.Helper()
	want := "" // which stands for too long
	switch significand, power := bigValue(number); {
	case plainInteger.MatchString(number):
		want = number
	case significand.Sign() == 0:
		want = "0"
	case power.CmpAbs(big.NewInt(100)) < 0:
		value, _ := new(big.Rat).SetString(number)
		places, _ := value.FloatPrec()
		if plain := value.FloatString(places); len(strings.NewReplacer("-", "", ".", "").Replace(plain)) <= 40 {
			want = plain
		}
	}
	if got, err := lookupByValue(`{"id":` + number + `}`); got != want || errors.Is(err, errTooLong) != (want == "") {
		t.Fatalf("%s gave %q, %v, not %q", number, got, err, want)
	}
}

func agreesWithBig(t *testing.T, number string) {
	t.Helper()
	nameAgreesWithBig(t, number)
	significand, power := bigValue(number)
	want := significand.String() + "e" + power.String()
	switch {
	case plainInteger.MatchString(number):
		want = number
	case power.Sign() >= 0 && power.Cmp(big.NewInt(20)) <= 0:
		want = significand.String() + zeros(int(power.Int64()))
	}
	if got, _ := CanonicalByValue([]byte(number)); string(got) != want+"," {
		t.Fatalf("%s has the form %s, not %s", number, got, want)
	}
}

func FuzzNumber(f *testing.F) {
	for seed := range strings.FieldsSeq("0 -0 19.0 1.9e1 190e-1 0.001 1e20 1e21 10e999999999999999999999 0.1e-999999999999999999999") {
		f.Add(seed)
	}
	isNumber := regexp.MustCompile(`^-?\d[\d.eE+-]{0,500}$`)
	f.Fuzz(func(t *testing.T, number string) {
		if isNumber.MatchString(number) && json.Valid([]byte(number)) {
			agreesWithBig(t, number)
		}
	})
}

func TestGeneratedNumbers(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(5, 6))}
	digits := func() string {
		return g.pick("0", "1", "9", "25", zeros(1+g.IntN(24))) + g.pick("", "", "7", zeros(g.IntN(24)))
	}
	for range 30_000 {
		edge := 15 + g.IntN(8) // of the exponents that fit a word
		exponent := g.pick(digits(), digits(), "19", "39", strings.Repeat("9", edge), "1"+zeros(edge), "1"+zeros(edge-2)+"11")
		agreesWithBig(t, g.pick("", "-")+g.pick("0", "1", "30"+digits())+g.pick("", "."+digits()+digits())+
			g.pick("", g.pick("e", "E")+g.pick("", "+", "-")+exponent))
	}
}
