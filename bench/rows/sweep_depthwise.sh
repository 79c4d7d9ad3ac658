#!/bin/sh
# Prints depthwise rows that vary the channels, the width and the kernel, each in turn.
echo name,op,batch,c_in,c_out,input,kernel,stride,padding,dilation,groups
row() { echo "$1,depthwise2d,4,$2,$2,$3x$3,$4x$4,1x1,$(($4 / 2))x$(($4 / 2)),1x1,$2"; }
for c in $(seq 1 70); do row "channels_$c" "$c" 40 3; done
for w in $(seq 5 70); do row "width_$w" 64 "$w" 3; done
for k in $(seq 2 13); do row "kernel_$k" 64 32 "$k"; done
