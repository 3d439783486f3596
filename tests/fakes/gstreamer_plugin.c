/* A GStreamer plugin that has a Jetson's element names and, like NVIDIA's nvvidconv, the version 1.2.3.
 * Each element is an empty bin. The declarations are here so that no development package is required. */
#include <stddef.h>

typedef struct {
    int major_version, minor_version;
    const char *name, *description;
    int (*initialise)(void *plugin);
    const char *version, *licence, *source, *package, *origin, *release_date;
    void *reserved[4];
} PluginDescription;

size_t gst_bin_get_type(void);
int gst_element_register(void *plugin, const char *name, unsigned rank, size_t type);

static int register_elements(void *plugin) {
    const char *names[] = {"h264parse", "nvv4l2decoder", "nvvidconv", "matroskademux"};
    for (size_t index = 0; index < sizeof names / sizeof *names; index++) {
        gst_element_register(plugin, names[index], 0, gst_bin_get_type());
    }
    return 1;
}

PluginDescription gst_plugin_desc = {1, 0, "nvidia", "fake", register_elements, "1.2.3", "Proprietary", "fake", "fake", "fake"};
