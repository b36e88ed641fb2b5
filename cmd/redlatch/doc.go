// Redlatch shows and frees the locks and idempotency records that the redlatch library keeps
// in Redis, and runs other programs under its locks.
//
//	export REDIS_URL=redis://localhost:6379
//	redlatch list order:
//	redlatch run -min-hold 30s cron:invoices -- ./invoices.sh
//
// "redlatch -h" lists the commands and flags. The repository's docs/command.md describes them.
//
// # URLs
//
// They are go-redis's, but for the options on pool sizes, retries and reading from replicas, which are
// ignored. The host must be given, so that an unset variable cannot turn it into localhost. No message
// shows the password.
//
// # Output
//
// AGE counts from when the holder asked, and LEASE is what is left; lease_ms is negative for a key that
// never expires. A key is running, unknown, failed (a retry runs), done (a retry is replayed) or
// unreadable, which "unresolved" passes over. SIZE is that of a route's body, or else of the whole result.
// A table quotes text that has spaces or unprintable bytes, and JSON has U+FFFD for bytes that are not
// UTF-8.
//
// "free" spares a holder that came during its question, unless another library gives all its holders one
// value.
//
// # How run stops a job
//
// The job is the command, run without a shell, and the processes that it starts. Its lock's name is used as
// it is. Neither -ttl nor -min-hold may exceed a -grace, and with that run waits out no pause. A minimum
// hold stays after a crash, but not if the command could not be started.
//
//   - HUP, INT, QUIT, TERM, USR1 and USR2 go to the job, but for a process group that it starts afterwards.
//     While run waits for the lock, they end run. Only HUP and INT stay ignored if its caller ignores them.
//   - If the lease is not renewed, the job gets TERM, and KILL a fifth of the TTL later, or 10 s if that is
//     less. That is a tenth of the TTL before anyone else can get the lock.
//   - A lock that was freed or lost is noticed within a tenth of the TTL. Until the job has stopped, it
//     overlaps the next holder.
//   - If the command leaves processes running, the lock is held until they have ended. The status is still
//     the command's.
//   - If a SIGINT kills the command, run ends by that signal too. If the command had the terminal, it is
//     sent to the caller's process group, so that a calling script stops.
//
// It cannot stop:
//
//   - a process in another session, such as a daemon, a container or the command of "su -c", for which the
//     lock is not held either;
//   - one that it has no right to signal;
//   - off Linux, or with the /proc of another PID namespace, one in another process group: there, give
//     timeout(1) the flag --foreground;
//   - if run is killed, a process group that lost its parent in the last second, or, if its watchdog is
//     killed too, one that was made then;
//   - any, while run itself is paused.
//
// The job can read the terminal if run is in the foreground and its output is not piped, and cannot be
// suspended with Ctrl-Z. It can get a signal twice under one run inside another, or if a trap starts
// timeout(1) with exec. Where /proc/loadavg gives no last process id, a signal can also reach a group that
// is started just after it. If a shell starts run with exec, a group that the shell's other children make
// later can count as part of the job. Until run has reached Redis, USR1 and USR2 may do nothing, and QUIT
// may end it with a stack dump.
package main
