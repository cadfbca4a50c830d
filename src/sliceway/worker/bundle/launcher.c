/* Starts the bundle's dynamic loader with the image's LD_PRELOAD and LD_AUDIT out of its sight.
 *
 * They name libraries that were built for the image's C library, not the bundle's, and the loader has no
 * switch against them. Link this statically, so that they cannot affect it either. It takes the loader's
 * place at DEST/ld.so; bundle.py gives the variables back to the user's program.
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int hide(const char *name, const char *hidden_name) {
    const char *value = getenv(name);
    return value && (setenv(hidden_name, value, 1) || unsetenv(name));
}

int main(int argc, char **argv) {
    char loader[PATH_MAX];

    if (argc < 1 || snprintf(loader, sizeof loader, "%s.real", argv[0]) >= (int)sizeof loader)
        return 127;
    if (!hide("LD_PRELOAD", "SLICEWAY_HIDDEN_LD_PRELOAD") && !hide("LD_AUDIT", "SLICEWAY_HIDDEN_LD_AUDIT"))
        execv(loader, argv);
    perror(loader);
    return 127;
}
