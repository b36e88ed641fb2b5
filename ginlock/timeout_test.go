package ginlock

import "testing"

func TestEveryTimeoutBefore121IsUnsafe(t *testing.T) {
	for version, unsafe := range map[string]bool{
		"v0.0.6": true, "v1.0.2": true, "v1.1.0": true, "v1.2.0": true, "v1.2.1-0.20260101000000-0123456789ab": true,
		"v1.2.1": false, "v1.2.2-0.20260101000000-0123456789ab": false, "v1.2.10": false, "v1.3.0": false, "v1.10.0": false,
	} {
		if got := unsafeTimeout.MatchString(version); got != unsafe {
			t.Errorf("%s: unsafe = %v, want %v", version, got, unsafe)
		}
	}
}
