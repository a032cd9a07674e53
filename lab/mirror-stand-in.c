/* Stands in for three programs in images that have no shell, according to its name.
   go-runner runs its arguments. etcd and coredns adapt today's settings to the older programs that can be had. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void adapt_etcd(char **argument) {
  for (; *argument; argument++) {
    if (!strcmp(*argument, "--feature-gates=InitialCorruptCheck=true"))
      *argument = "--experimental-initial-corrupt-check=true";
    else if (!strcmp(*argument, "--watch-progress-notify-interval=5s"))
      *argument = "--experimental-watch-progress-notify-interval=5s";
  }
}

/* CoreDNS 1.8.4 predates the cache plugin's `disable`. */
static void adapt_coredns(char **argument) {
  static char line[4096], path[32];
  for (; argument[0] && argument[1]; argument++) {
    FILE *corefile = strcmp(*argument, "-conf") ? NULL : fopen(argument[1], "r");
    if (!corefile) continue;
    int copy = memfd_create("Corefile", 0);
    while (fgets(line, sizeof line, corefile))
      if (!strstr(line, "disable ")) dprintf(copy, "%s", line);
    snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
    argument[1] = path;
  }
}

int main(int count, char **arguments) {
  const char *name = basename(arguments[0]);
  if (!strcmp(name, "etcd")) {
    adapt_etcd(arguments);
    execv("/older/etcd", arguments);
  } else if (!strcmp(name, "coredns")) {
    adapt_coredns(arguments);
    execv("/older/coredns", arguments);
  } else if (count > 1) {
    execvp(arguments[1], arguments + 1);
  }
  perror(name);
  return 127;
}
