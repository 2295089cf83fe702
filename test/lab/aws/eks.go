package aws

import (
	"encoding/json"
	"net/http"
	"strings"
)

var eksActions = map[string]handler{"DescribeNodegroup": (*Server).describeNodeGroup}

// eksRequest converts an EKS REST request to an action and a form, so that it can be handled like a request to EC2 or
// Auto Scaling.
func eksRequest(r *http.Request) (action string, in form) {
	parts := strings.Split(r.URL.Path, "/")
	if r.Method != http.MethodGet || len(parts) != 5 || parts[1] != "clusters" || parts[3] != "node-groups" {
		return "", form{}
	}
	return "DescribeNodegroup", form{map[string][]string{"cluster": {parts[2]}, "name": {parts[4]}}}
}

func (s *Server) describeNodeGroup(in form) (any, *apiError) {
	g := s.groups[in.Get("name")]
	if g == nil || !s.options.Managed || in.Get("cluster") != clusterName {
		return nil, &apiError{http.StatusNotFound, "ResourceNotFoundException", "No node group found for name: " + in.Get("name") + "."}
	}
	return fields{"nodegroup": fields{
		"clusterName": clusterName, "nodegroupName": g.shortName, "status": "ACTIVE",
		"scalingConfig": fields{"minSize": g.min, "desiredSize": g.desired, "maxSize": g.max},
		"resources":     fields{"autoScalingGroups": []fields{{"name": g.name}}},
	}}, nil
}

func eksReply(_ string, result any, err *apiError) string {
	if err != nil {
		result = fields{"message": err.message}
	}
	text, _ := json.Marshal(result) // encoding strings and numbers cannot fail
	return string(text)
}
