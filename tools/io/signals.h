/* What the command undoes before a signal ends it. It still dies of that signal, as a shell expects. */
#ifndef TOOLS_IO_SIGNALS_H
#define TOOLS_IO_SIGNALS_H

#include <stdatomic.h>
#include <termios.h>

/* Call it first. A signal that is ignored, as under nohup, stays so. */
void signals_catch(void);

/* Between these two, which any thread may call, a signal waits. The work between them must be brief. */
void signals_hold(void);
void signals_release(void);

/* Files and empty directories to remove, up to a NULL. The list is borrowed until the next, which may be
 * NULL. */
void signals_set_drafts(const char *const *paths);

/* Settings to give back to a terminal, borrowed likewise. */
void signals_set_terminal(int descriptor, const struct termios *settings);

/* Unless flag is NULL, a signal only sets it. SIGQUIT and a second Ctrl-C still end the command. */
void signals_set_flag(atomic_bool *flag);

#endif
