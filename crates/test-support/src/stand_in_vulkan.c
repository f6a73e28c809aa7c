// A Vulkan driver that is lavapipe in disguise: a discrete GPU of the vendor VENDOR, with the UUID
// of the stand-in CUDA driver's GPU number NUMBER. Like a Raspberry Pi's, it has no memory that the
// host caches.

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <vulkan/vulkan.h>

static void* lavapipe(const char* name) {
    return dlsym(dlopen("libvulkan_lvp.so", RTLD_NOW), name);
}

static PFN_vkGetPhysicalDeviceProperties real_properties;
static PFN_vkGetPhysicalDeviceProperties2 real_properties2;
static PFN_vkGetPhysicalDeviceMemoryProperties real_memory;

static void properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
    real_properties(device, properties);
    properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    properties->vendorID = VENDOR;
    snprintf(properties->deviceName, sizeof properties->deviceName, "Disguised GPU %d", NUMBER);
}

static void properties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
    real_properties2(device, all);
    properties(device, &all->properties);
    for (VkBaseOutStructure* next = all->pNext; next; next = next->pNext) {
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES)
            memset(((VkPhysicalDeviceIDProperties*)next)->deviceUUID, '0' + NUMBER, 16);
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES)
            memset(((VkPhysicalDeviceVulkan11Properties*)next)->deviceUUID, '0' + NUMBER, 16);
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES)
            strcpy(((VkPhysicalDeviceDriverProperties*)next)->driverName, DRIVER);
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES)
            strcpy(((VkPhysicalDeviceVulkan12Properties*)next)->driverName, DRIVER);
    }
}

static void memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties* memory) {
    real_memory(device, memory);
    for (unsigned type = 0; type < memory->memoryTypeCount; type++)
        memory->memoryTypes[type].propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
}

static void memory2(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* all) {
    memory(device, &all->memoryProperties);
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
    // Later versions have further entry points.
    if (*version > 5) *version = 5;
    return ((VkResult(*)(uint32_t*))lavapipe(__func__))(version);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
    const PFN_vkVoidFunction real = ((PFN_vkGetInstanceProcAddr)lavapipe(__func__))(instance, name);
    if (!real) return NULL;
    if (!strcmp(name, "vkGetPhysicalDeviceProperties"))
        return real_properties = (void*)real, (PFN_vkVoidFunction)properties;
    if (strstr(name, "vkGetPhysicalDeviceProperties2"))
        return real_properties2 = (void*)real, (PFN_vkVoidFunction)properties2;
    if (!strcmp(name, "vkGetPhysicalDeviceMemoryProperties"))
        return real_memory = (void*)real, (PFN_vkVoidFunction)memory;
    if (strstr(name, "vkGetPhysicalDeviceMemoryProperties2")) return (PFN_vkVoidFunction)memory2;
    return real;
}
