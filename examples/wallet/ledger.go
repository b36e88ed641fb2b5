package main

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

type transfer struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Cents int64  `json:"cents"`
}

// An entry is a transfer as the ledger has it. One that is not paid lacked the funds.
type entry struct {
	ID int64 `json:"id"`
	transfer
	Paid bool `json:"paid"`
}

var (
	errNoAccount = errors.New("no such account")
	errOvertaken = errors.New("a later holder of the lock has written")
)

// book returns the ledger's entry for key, and makes it from t if there is none. The key and
// the money move in one transaction, so there is never one without the other.
func book(ctx context.Context, db *pgxpool.Pool, key string, t transfer, fences map[string]int64) (e entry, err error) {
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		// If another transaction is inserting the key, this waits to see whether that commits.
		e.transfer = t
		err := tx.QueryRow(ctx, `INSERT INTO ledger (key, sender, recipient, cents) VALUES ($1, $2, $3, $4)
			ON CONFLICT DO NOTHING RETURNING id`, key, t.From, t.To, t.Cents).Scan(&e.ID)
		if errors.Is(err, pgx.ErrNoRows) {
			return tx.QueryRow(ctx, `SELECT id, sender, recipient, cents, paid FROM ledger WHERE key = $1`, key).
				Scan(&e.ID, &e.From, &e.To, &e.Cents, &e.Paid)
		}
		if err != nil {
			return err
		}

		balances, err := enter(ctx, tx, fences)
		if err != nil || balances[t.From] < t.Cents {
			return err
		}
		e.Paid = true
		_, err = tx.Exec(ctx, `WITH debit AS (UPDATE accounts SET cents = cents - $3 WHERE id = $1),
			credit AS (UPDATE accounts SET cents = cents + $3 WHERE id = $2)
			UPDATE ledger SET paid = true WHERE id = $4`, t.From, t.To, t.Cents, e.ID)
		return err
	})
	return e, err
}

// enter writes each account's fence and returns its balance. It refuses a process that was
// paused past its lease, once the next holder has been here.
func enter(ctx context.Context, tx pgx.Tx, fences map[string]int64) (map[string]int64, error) {
	balances := map[string]int64{}
	for _, account := range slices.Sorted(maps.Keys(fences)) { // in one order, against deadlocks
		var cents, highest int64
		err := tx.QueryRow(ctx, `UPDATE accounts SET fence = greatest(fence, $2) WHERE id = $1 RETURNING cents, fence`,
			account, fences[account]).Scan(&cents, &highest)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return nil, errNoAccount
		case err != nil:
			return nil, err
		case highest > fences[account]:
			return nil, errOvertaken
		}
		balances[account] = cents
	}
	return balances, nil
}
