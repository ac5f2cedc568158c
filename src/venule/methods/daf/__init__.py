"""DAF-UNet: a deformable U-Net with an atrous-convolution feature pyramid. Sections are the paper's."""
