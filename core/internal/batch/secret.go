package batch

import "unsafe"

// A Secret is an argument that Redis gets as it is, and that prints as "?". Hooks such
// as redisotel export every command's arguments, and a token is enough to release a lock.
type Secret struct{ text string }

// Conceal returns text as an argument for a Shortcut.
func Conceal(text string) *Secret { return &Secret{text} }

func (*Secret) String() string { return "?" }

// MarshalBinary is how go-redis gets the text. It only reads the bytes, so a large record
// need not be copied.
func (s *Secret) MarshalBinary() ([]byte, error) {
	return unsafe.Slice(unsafe.StringData(s.text), len(s.text)), nil
}

// appendOperations appends the Args of each attempt, which are n in all. Only an operation's
// name is left to be read, so that no new argument can be forgotten.
func appendOperations(args []any, attempts []attempt, n int) []any {
	// These are copies, since a hook may keep a command for longer than its Op lives.
	secrets := make([]Secret, 0, n-len(attempts))
	for i := range attempts {
		texts := attempts[i].op.Args
		args = append(args, texts[0])
		for _, text := range texts[1:] {
			secrets = append(secrets, Secret{text})
			args = append(args, &secrets[len(secrets)-1])
		}
	}
	return args
}
